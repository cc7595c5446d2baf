{{/* What every pod's spec holds beside its container. */}}
{{- define "daskconform.pod" -}}
automountServiceAccountToken: false
# Dask would read the variables of a Service named dask-* as settings.
enableServiceLinks: false
{{- with .Values.serviceAccountName }}
serviceAccountName: {{ quote . }}
{{- end }}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
securityContext:
  runAsNonRoot: true
  runAsUser: 1000
  runAsGroup: 1000
  seccompProfile: {type: RuntimeDefault}
volumes:
  - {name: tmp, emptyDir: {}}
{{- end }}

{{/* What every container holds. Takes the chart's values, and the role's own as `role`. */}}
{{- define "daskconform.container" -}}
{{- $cores := .role.threads | default 1 -}}
image: {{ required "Set image to the one built from deploy/Dockerfile" .values.image | quote }}
workingDir: /tmp
{{- with .values.secret }}
envFrom:
  - secretRef: {name: {{ quote . }}}
{{- end }}
resources:
  requests: {cpu: {{ .role.cpuRequest | default $cores | quote }}, memory: {{ .role.memory }}}
  limits: {cpu: {{ quote $cores }}, memory: {{ .role.memory }}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
volumeMounts:
  - {name: tmp, mountPath: /tmp}
env:
  - {name: HOME, value: /tmp}
  - {name: AWS_EC2_METADATA_DISABLED, value: "true"}
  # Native libraries would start a thread for each core of the node, not of the pod.
  - {name: OMP_NUM_THREADS, value: "1"}
  - {name: OPENBLAS_NUM_THREADS, value: "1"}
  - {name: MKL_NUM_THREADS, value: "1"}
  {{- range $name, $value := .env }}
  - {name: {{ $name }}, value: {{ quote $value }}}
  {{- end }}
{{- end }}

{{/* The spec of a DaskCluster. Takes the chart's context as `root`, and the number of `workers`. */}}
{{- define "daskconform.cluster" -}}
{{- $values := .root.Values -}}
{{- /* The operator scales through the HTTP API, which works whatever its own version of Dask. */ -}}
{{- $routes := list "distributed.http.scheduler.api" "distributed.http.scheduler.info" "distributed.http.scheduler.json" "distributed.http.scheduler.prometheus" "distributed.http.health" "distributed.http.statics" -}}
scheduler:
  spec:
    {{- include "daskconform.pod" .root | nindent 4 }}
    containers:
      - name: scheduler
        args: [dask, scheduler]
        {{- include "daskconform.container" (dict "values" $values "role" $values.scheduler "env" (dict "DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES" (toJson $routes))) | nindent 8 }}
        ports:
          - {name: tcp-comm, containerPort: 8786, protocol: TCP}
          - {name: http-dashboard, containerPort: 8787, protocol: TCP}
        readinessProbe:
          httpGet: {port: http-dashboard, path: /health}
          periodSeconds: 3
          timeoutSeconds: 10
          # A scheduler busy with a large graph must stay reachable.
          failureThreshold: 100
  service:
    type: ClusterIP
    selector:
      dask.org/cluster-name: {{ quote .root.Release.Name }}
      dask.org/component: scheduler
    ports:
      - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
      - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
worker:
  replicas: {{ .workers }}
  spec:
    {{- include "daskconform.pod" .root | nindent 4 }}
    nodeSelector: {{ toJson $values.worker.nodeSelector }}
    tolerations: {{ toJson $values.worker.tolerations }}
    containers:
      - name: worker
        args:
          - dask
          - worker
          # The operator finds a retired worker's Deployment by this name.
          - --name=$(DASK_WORKER_NAME)
          - --nthreads={{ $values.worker.threads }}
          - --memory-limit={{ $values.worker.memory }}B
        {{- include "daskconform.container" (dict "values" $values "role" $values.worker) | nindent 8 }}
{{- end }}
