{{- $name := include "hsm.shortName" (list . "health") }}
apiVersion: v1
kind: Service
metadata:
  {{- include "hsm.metadata" (list . $name) | nindent 2 }}
spec:
  ipFamilyPolicy: PreferDualStack
  selector:
    {{- include "hsm.managerSelector" . | nindent 4 }}
  ports:
    - {name: health, port: {{ .Values.health.port }}, targetPort: health}
---
apiVersion: v1
kind: Pod
metadata:
  {{- include "hsm.metadata" (list . (include "hsm.shortName" (list . "test"))) | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  {{- include "hsm.podPlacement" . | nindent 2 }}
  containers:
    - name: ready
      {{- include "hsm.container" . | nindent 6 }}
      command: [bash, -ec]
      args:
        - |
          ready() {
            exec 3<>/dev/tcp/{{ $name }}/{{ .Values.health.port }} &&
              printf 'GET /readyz HTTP/1.0\r\n\r\n' >&3 && tee /dev/stderr <&3 | grep -c '^HTTP/1.. 200' >/dev/null
          }
          for attempt in {1..30}; do (ready) && exit; sleep 1; done
          echo "the manager is not ready"
          exit 1
