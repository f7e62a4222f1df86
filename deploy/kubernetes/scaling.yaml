# Redis carries only hints, so the depth of the queue is read from the store.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: posterity-worker
spec:
  scaleTargetRef: {name: posterity-worker}
  minReplicaCount: 1
  maxReplicaCount: 8 # each pod holds connections to PostgreSQL
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown: {stabilizationWindowSeconds: 600}
  triggers:
    - type: postgresql
      authenticationRef: {name: posterity-store}
      metadata:
        # Running jobs count too, or an empty queue would remove the pods that are busy.
        query: SELECT count(*) FROM jobs WHERE status IN ('queued', 'running')
        targetQueryValue: "1" # jobs for each pod, as POSTERITY_WORKERS
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: posterity-store
spec:
  secretTargetRef:
    - {parameter: connection, name: posterity, key: POSTERITY_DATABASE_URL}
