# The app shares the guard's network, so the guard stays on loopback and needs no token.
services:
  herdguard:
    build: {context: .., dockerfile: deploy/Dockerfile}
    configs:
      - {source: herdguard, target: /etc/herdguard/herdguard.yaml}
    volumes:
      - state:/var/lib/herdguard
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    # Longer than `drain`, so that calls finish and unspent leases are returned.
    stop_grace_period: 45s

  # Put your own service here.
  app:
    image: curlimages/curl
    command: ["--silent", "--show-error", "http://127.0.0.1:7480/github/zen"]
    network_mode: service:herdguard
    depends_on:
      herdguard: {condition: service_healthy}

configs:
  herdguard:
    content: |
      store: /var/lib/herdguard
      upstreams:
        github:
          url: https://api.github.com
          quota: 1000/day

volumes:
  state:
