apiVersion: apps/v1
kind: Deployment
metadata:
  name: posterity-worker
spec: # scaling.yaml sets the replicas
  selector:
    matchLabels: {app.kubernetes.io/name: posterity, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: posterity, app.kubernetes.io/component: worker}
    spec:
      terminationGracePeriodSeconds: 40 # longer than POSTERITY_DRAIN_SECONDS
      enableServiceLinks: false # a Service named posterity would set POSTERITY_PORT to a URL
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: posterity
          args: [worker]
          securityContext: # not read-only, since Numba reads no cache that it cannot write
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          envFrom:
            - configMapRef: {name: posterity}
            - secretRef: {name: posterity}
          env:
            - {name: POSTERITY_HEARTBEAT_FILE, value: /tmp/heartbeat}
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 4Gi}
          startupProbe: # ten minutes: on another CPU, it first compiles the kernels
            exec:
              command: [sh, -c, 'find "$POSTERITY_HEARTBEAT_FILE" -mmin -1 | grep -q .']
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 300
          livenessProbe:
            exec:
              command: [sh, -c, 'find "$POSTERITY_HEARTBEAT_FILE" -mmin -1 | grep -q .']
            periodSeconds: 20
            timeoutSeconds: 5
