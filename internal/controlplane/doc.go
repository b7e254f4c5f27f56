// Package controlplane finds or installs the programs of a local control plane, and describes a
// running one to other processes. It is the part of tenuretest that Tenure's own suites use directly.
package controlplane
