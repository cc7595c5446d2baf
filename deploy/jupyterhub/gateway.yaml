# Values for the Dask Gateway chart, version 2026.3.0, installed in the hub's namespace under the
# release name dask-gateway. docs/jupyterhub.md has the commands.
gateway:
  prefix: /services/dask-gateway
  auth:
    type: jupyterhub
  backend:
    # Set image.name and image.tag to the image built from deploy/Dockerfile.
    environment:
      HOME: /tmp
      AWS_EC2_METADATA_DISABLED: "true"
      # Native libraries would start a thread for each core of the node, not of the pod.
      OMP_NUM_THREADS: "1"
      OPENBLAS_NUM_THREADS: "1"
      MKL_NUM_THREADS: "1"
    scheduler:
      cores: {request: 1, limit: 1}
      memory: {request: 2G, limit: 2G}
      extraPodConfig: &pod
        # Dask would read the variables of Gateway's dask-* Services as settings.
        enableServiceLinks: false
        securityContext:
          runAsNonRoot: true
          runAsUser: 1000
          runAsGroup: 1000
          seccompProfile: {type: RuntimeDefault}
        volumes:
          - {name: tmp, emptyDir: {}}
      extraContainerConfig: &container
        workingDir: /tmp
        envFrom:
          - secretRef: {name: s3}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
          - {name: tmp, mountPath: /tmp}
    worker:
      extraPodConfig: *pod
      extraContainerConfig: *container
  extraConfig:
    access: |
      # Only tokens with the hub's scope for this service may use it.
      c.JupyterHubAuthenticator.jupyterhub_service_name = "dask-gateway"
    commands: |
      # Gateway's defaults, dask-scheduler and dask-worker, are not part of this version of Dask.
      c.ClusterConfig.scheduler_cmd = ["dask", "scheduler"]
      c.ClusterConfig.worker_cmd = ["dask", "worker"]
    limits: |
      # For each cluster, its scheduler included.
      c.ClusterConfig.cluster_max_cores = 101
      c.ClusterConfig.cluster_max_memory = "402 G"
      c.ClusterConfig.cluster_max_workers = 50
      c.ClusterConfig.idle_timeout = 1800
    options: |
      from dask_gateway_server.options import Float, Integer, Options

      def size_workers(options):
          # Gateway gives the pod and Dask the same limits, with a thread for each core.
          return {"worker_cores": options.worker_cores, "worker_memory": int(options.worker_memory * 2**30)}

      c.Backend.cluster_options = Options(
          Integer("worker_cores", default=2, min=1, max=8, label="Cores per worker"),
          Float("worker_memory", default=4, min=1, max=32, label="GiB per worker"),
          handler=size_workers,
      )

traefik:
  service:
    type: ClusterIP
