{{- if .Values.api.enabled }}
apiVersion: v1
kind: Service
metadata:
  {{- include "hsm.metadata" (list . (include "hsm.shortName" (list . "api"))) | nindent 2 }}
spec:
  selector:
    {{- include "hsm.managerSelector" . | nindent 4 }}
  ports:
    - {name: api, port: {{ .Values.api.port }}, targetPort: api}
{{- end }}
