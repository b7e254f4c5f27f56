// Package versions orders the resourceVersions of one resource. An aggregated API may have none, or ones
// that are not numbers, and those are neither older nor newer than any other.
//
// A server whose current version is older than one that it gave out earlier has had its etcd restored.
// Whoever notices that must forget its version and list again.
package versions

import "k8s.io/apimachinery/pkg/util/resourceversion"

// IsOrdered reports whether version can be compared with others.
func IsOrdered(version string) bool {
	_, err := resourceversion.CompareResourceVersion(version, version)
	return err == nil
}

// IsOlder is false unless both versions are ordered.
func IsOlder(version, than string) bool {
	order, err := resourceversion.CompareResourceVersion(version, than)
	return err == nil && order < 0
}

// HasReached reports whether version is target or newer. It is false unless both are ordered.
func HasReached(version, target string) bool {
	order, err := resourceversion.CompareResourceVersion(version, target)
	return err == nil && order >= 0
}
