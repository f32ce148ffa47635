# The app reaches the guard by name, on the project's network, so either can restart alone.
# Any container on that network could call the guard, so calls need a token:
#   export HERDGUARD_TOKEN=$(openssl rand -hex 32)
services:
  herdguard:
    build: {context: .., dockerfile: deploy/Dockerfile}
    environment:
      HERDGUARD_TOKEN: ${HERDGUARD_TOKEN:?set it to a long random string}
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
    command:
      - --silent
      - --show-error
      - --fail-with-body
      - --header
      - "Herdguard-Token: ${HERDGUARD_TOKEN}"
      - http://herdguard:7480/github/zen
    depends_on:
      herdguard: {condition: service_healthy}

configs:
  herdguard:
    content: |
      listen: 0.0.0.0:7480
      auth:
        # The doubled dollar leaves the variable for the guard to read, so the file holds no secret.
        token: $${HERDGUARD_TOKEN}
      store: /var/lib/herdguard
      upstreams:
        github:
          url: https://api.github.com
          quota: 1000/day

volumes:
  state:
