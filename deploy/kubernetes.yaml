# A guard beside each pod's app, on loopback. Native sidecars need Kubernetes 1.29 or later.
# Replace both images, and make the Secret:
#   kubectl create secret generic herdguard --from-literal=redis-url=redis://...
apiVersion: v1
kind: ConfigMap
metadata:
  name: herdguard
data:
  herdguard.yaml: |
    # Through Redis the pods share one limit, and its count outlives them.
    store: ${REDIS_URL}
    fleet_size: 2
    upstreams:
      github:
        url: https://api.github.com
        quota: 1000/day
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
spec:
  replicas: 2
  selector:
    matchLabels: {app: app}
  template:
    metadata:
      labels: {app: app}
    spec:
      # The app stops first, and then the guard has its `drain`.
      terminationGracePeriodSeconds: 75
      initContainers:
        - name: herdguard
          image: registry.example/herdguard:0.1.0
          restartPolicy: Always
          args: [serve, --config, /etc/herdguard/herdguard.yaml]
          env:
            - name: REDIS_URL
              valueFrom:
                secretKeyRef: {name: herdguard, key: redis-url}
          # The kubelet's HTTP probes cannot reach loopback.
          startupProbe:
            exec:
              command: [herdguard, status]
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 30
          resources:
            requests: {cpu: 50m, memory: 64Mi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            # With Redis, the guard keeps its own files in herdguard-data, beside its configuration.
            - {name: local, mountPath: /etc/herdguard/herdguard-data}
            - {name: config, mountPath: /etc/herdguard/herdguard.yaml, subPath: herdguard.yaml}
      containers:
        - name: app
          image: registry.example/app:1.0.0
          env:
            - {name: GITHUB_API_URL, value: "http://127.0.0.1:7480/github"}
      volumes:
        - name: config
          configMap: {name: herdguard}
        - name: local
          emptyDir: {}
