{{- /* What an adopter's chart has before Tenure. The test defines "pasted", from the manual. */ -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ .Release.Namespace }}-own-kinds
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tenure-manager-role}
subjects:
- {kind: ServiceAccount, name: {{ .Release.Name }}, namespace: {{ .Release.Namespace }}}
---
{{- $spec := (include "pasted" . | fromYaml).spec }}
{{- $labels := dict "app" .Release.Name }}
{{- $_ := merge $spec (dict "selector" (dict "matchLabels" $labels) "template" (dict "metadata" (dict "labels" $labels))) }}
{{- $_ = merge $spec.template.spec (include "pod" . | fromYaml) }}
{{- $container := merge (first $spec.template.spec.containers) (include "container" . | fromYaml) }}
{{- $_ = set $container "args" (append $container.args "--token-file=/token/api") }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  {{- toYaml $spec | nindent 2 }}

{{- define "pod" }}
serviceAccountName: {{ .Release.Name }}
volumes:
- name: token
  projected:
    sources: [{serviceAccountToken: {path: api}}]
{{- end }}

{{- define "container" }}
image: controller:latest
volumeMounts: [{name: token, mountPath: /token}]
{{- end }}
