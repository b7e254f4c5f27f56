// Package nsselector is a controller-runtime cache whose namespaces follow a selector at run time.
//
// Pass [Selector.NewCache] as the manager's NewCache, and controllers run unchanged. By default
// there is one watch for each namespace and kind, so permissions in the selected namespaces are
// enough, and a namespace that fails does so alone. [WatchShared] and [WatchAuto] use one for each kind.
//
// A watch lives as long as its namespace has work left. A Terminating namespace stays until it is
// gone. One that is no longer selected stays while an object in it has a finalizer, and is served for
// deletions only, unless [Options.Hold] is set. A ConfigMap carries that across restarts, and [Options.Guard] keeps the
// operator's own RoleBinding until the work is done.
//
// Globs and labels need permission to list and watch Namespaces. The record and the guard need
// further permissions, where the adopter chooses; docs/operations.md has their rules.
package nsselector

// +kubebuilder:rbac:groups="",resources=namespaces,verbs=list;watch
