{{- $selector := dict "app.kubernetes.io/name" .Chart.Name "app.kubernetes.io/instance" .Release.Name "control-plane" "controller-manager" | toJson }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ .Release.Name }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ .Release.Name }}-manager-role}
rules: [{apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ .Release.Name }}-manager-rolebinding}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ .Release.Name }}-manager-role}
subjects: [{kind: ServiceAccount, name: {{ .Release.Name }}, namespace: {{ .Release.Namespace }}}]
---
apiVersion: v1
kind: Service
metadata: {name: {{ .Release.Name }}-api}
spec: {selector: {{ $selector }}, ports: [{name: api, port: 8090, targetPort: 8090}]}
---
apiVersion: v1
kind: Service
metadata: {name: {{ .Release.Name }}-metrics-service}
spec: {selector: {{ $selector }}, ports: [{name: https, port: 8443, targetPort: 8080}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ .Release.Name }}-controller-manager, labels: {{ $selector }}}
spec:
  selector: {matchLabels: {{ $selector }}}
  template:
    metadata: {labels: {{ $selector }}}
    spec:
      serviceAccountName: {{ .Release.Name }}
      terminationGracePeriodSeconds: 0
      containers:
        - name: manager
          image: {{ .Values.image.repository }}:{{ .Values.image.tag }}
          ports: [{name: api, containerPort: 8090}, {name: health, containerPort: 8081}]
{{- range .Values.hsmdevice.devices }}
---
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMDevice
metadata: {name: {{ .name }}, annotations: {helm.sh/resource-policy: keep}}
spec: {{ omit . "name" | toJson }}
{{- end }}
