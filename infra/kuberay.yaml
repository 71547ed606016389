apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: mmflow
spec:
  rayVersion: "2.61.0"
  authOptions:
    mode: token
    secretName: mmflow-token
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    idleTimeoutSeconds: 300  # a new pod must fetch its shards again, so outlast gaps between stages

  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams:
      num-cpus: "0"  # its cores are the driver's
      disable-usage-stats: "true"
    template:
      spec:
        restartPolicy: Never  # autoscaler v2 takes a pod for one life of one Ray node
        securityContext: &unprivileged
          runAsNonRoot: true
          runAsUser: 1000
          seccompProfile: {type: RuntimeDefault}
        containers:
          - name: head
            # One image for all groups, so that every node has the same packages.
            image: &image registry.example.com/mmflow:cuda
            envFrom:
              - &s3 {secretRef: {name: mmflow-s3, optional: true}}  # or a service account's role
              - secretRef: {name: mmflow-mlflow, optional: true}
            resources:
              # The driver keeps every shard on disk.
              requests: {cpu: "2", memory: 8Gi, ephemeral-storage: 100Gi}
              limits: {memory: 8Gi}

  workerGroupSpecs:
    - groupName: cpu
      replicas: 1
      minReplicas: 1
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          restartPolicy: Never
          securityContext: *unprivileged
          containers:
            - name: worker
              image: *image
              envFrom: [*s3]
              resources:
                requests: {ephemeral-storage: 50Gi}
                limits: {cpu: "8", memory: 16Gi}

    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 4
      rayStartParams: {}
      template:
        spec:
          restartPolicy: Never
          securityContext: *unprivileged
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: worker
              image: *image
              envFrom: [*s3]
              resources:
                requests: {ephemeral-storage: 50Gi}
                limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
