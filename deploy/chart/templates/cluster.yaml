{{- if not .Values.job.args }}
{{- if gt (int .Values.autoscaler.minimum) (int .Values.autoscaler.maximum) }}
{{- fail "autoscaler.minimum is above autoscaler.maximum" }}
{{- end }}
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: {{ quote .Release.Name }}
spec:
  {{- include "daskconform.cluster" (dict "root" . "workers" .Values.autoscaler.minimum) | nindent 2 }}
---
apiVersion: kubernetes.dask.org/v1
kind: DaskAutoscaler
metadata:
  name: {{ quote .Release.Name }}
spec:
  cluster: {{ quote .Release.Name }}
  minimum: {{ .Values.autoscaler.minimum }}
  maximum: {{ .Values.autoscaler.maximum }}
{{- end }}
