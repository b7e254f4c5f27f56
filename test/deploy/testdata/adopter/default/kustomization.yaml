# Somebody else's operator, laid out as kubebuilder does it, with every component.
namespace: acme-system
namePrefix: acme-

resources:
- ../../../../../config/rbac
- ../manager

components:
- ../../../../../config/components/peering
- ../../../../../config/components/nsselector
- ../../../../../config/components/nsselector-record
- ../../../../../config/components/nsselector-guard
- ../../../../../config/components/timers
- ../../../../../config/components/tokensource
- ../../../../../config/components/kubectl
