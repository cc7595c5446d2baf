{{- if .Values.job.args }}
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: {{ quote .Release.Name }}
spec:
  job:
    spec:
      restartPolicy: Never
      {{- include "daskconform.pod" . | nindent 6 }}
      containers:
        - name: job
          args:
            - daskconform
            {{- range .Values.job.args }}
            {{- /* Kubernetes expands $(NAME) and $$ in arguments; doubled, a dollar sign stays as typed. */}}
            - {{ replace "$" "$$" . | toJson }}
            {{- end }}
          # The job starts with its scheduler, which may have to wait for a node and the image.
          {{- include "daskconform.container" (dict "values" .Values "role" .Values.job "env" (dict "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT" "600s")) | nindent 10 }}
  cluster:
    spec:
      {{- include "daskconform.cluster" (dict "root" . "workers" .Values.job.workers) | nindent 6 }}
{{- end }}
