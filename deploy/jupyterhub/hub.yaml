# Values for the JupyterHub chart, version 4.4.5. docs/jupyterhub.md has the commands.
hub:
  config:
    # The chart's own default lets anyone in under any name. Here nobody gets in until you set
    # Authenticator.allowed_users and SharedPasswordAuthenticator.user_password, or another authenticator.
    JupyterHub:
      authenticator_class: shared-password
    Authenticator:
      allow_all: false
    KubeSpawner:
      container_security_context:
        runAsNonRoot: true
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
      extra_container_config:
        envFrom:
          - secretRef: {name: s3}
  services:
    # With no url the hub doesn't publish Gateway, whose dashboards ask for no login.
    dask-gateway:
      display: false
  loadRoles:
    user:
      scopes: [self, "access:services!service=dask-gateway"]
    server:
      scopes: ["users:activity!user", "access:servers!server", "access:services!service=dask-gateway"]

proxy:
  service:
    type: ClusterIP

singleuser:
  # Set image.name and image.tag to the image built from deploy/Dockerfile.
  cmd: jupyterhub-singleuser
  defaultUrl: /lab
  cpu: {guarantee: 0.5, limit: 2}
  memory: {guarantee: 2G, limit: 4G}
  extraEnv:
    # The Service of a Gateway release named dask-gateway in this namespace.
    DASK_GATEWAY__ADDRESS: http://traefik-dask-gateway/services/dask-gateway
    DASK_GATEWAY__PROXY_ADDRESS: gateway://traefik-dask-gateway:80
    DASK_GATEWAY__AUTH__TYPE: jupyterhub
    AWS_EC2_METADATA_DISABLED: "true"
    OMP_NUM_THREADS: "2"
    OPENBLAS_NUM_THREADS: "2"
  storage:
    extraVolumes:
      - {name: tmp, emptyDir: {}}
    extraVolumeMounts:
      - {name: tmp, mountPath: /tmp}
  networkPolicy:
    # The chart blocks private addresses, so Gateway's proxy is let through by name.
    egress:
      - to:
          - podSelector:
              matchLabels: {app.kubernetes.io/name: dask-gateway, app.kubernetes.io/component: traefik}
        ports: [{port: 8000}]

# An idle notebook server stops after an hour. Submitted runs go on without it.
cull:
  enabled: true
  timeout: 3600
