package main

import "github.com/tenure-operator/tenure/cmd/kubebuilder-tenure/internal/scaffold"

// These are the parts of kubebuilder's plugin protocol that are used here. Importing its own types
// would put kubebuilder into the module graph of every adopter.

type request struct {
	APIVersion string   `json:"apiVersion"`
	Command    string   `json:"command"`
	Args       []string `json:"args"`
	// Universe has every file below the working directory. Bytes that are not UTF-8 arrive as U+FFFD.
	Universe map[string]string `json:"universe"`
	// Config is PROJECT. kubebuilder sends it since v4.10.
	Config scaffold.Project `json:"config"`
}

type response struct {
	APIVersion string `json:"apiVersion"`
	Command    string `json:"command"`
	// Universe has the files for kubebuilder to write. It must hold only those that changed.
	Universe  map[string]string `json:"universe,omitempty"`
	Metadata  metadata          `json:"metadata,omitzero"`
	Flags     []flagSpec        `json:"flags,omitempty"`
	Error     bool              `json:"error,omitempty"`
	ErrorMsgs []string          `json:"errorMsgs,omitempty"`
}

type metadata struct{ Description, Examples string }

type flagSpec struct{ Name, Type, Usage string }
