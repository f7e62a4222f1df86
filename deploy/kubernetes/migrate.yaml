apiVersion: batch/v1
kind: Job
metadata:
  name: posterity-migrate
spec:
  backoffLimit: 6
  ttlSecondsAfterFinished: 300 # a Job cannot be changed, so it makes way for the next version's
  template:
    metadata:
      labels: {app.kubernetes.io/name: posterity, app.kubernetes.io/component: migrate}
    spec:
      restartPolicy: Never
      enableServiceLinks: false # a Service named posterity would set POSTERITY_PORT to a URL
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: migrate
          image: posterity
          args: [migrate]
          securityContext: # not read-only, since Numba reads no cache that it cannot write
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          envFrom:
            - configMapRef: {name: posterity}
            - secretRef: {name: posterity}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 512Mi}
