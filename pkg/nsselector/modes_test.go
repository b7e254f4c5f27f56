package nsselector_test

import (
	"slices"

	. "github.com/onsi/ginkgo/v2"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/nsselector"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

var (
	// watchMode is that of the current spec's Selectors.
	watchMode nsselector.WatchMode
	// declaringShared is set while the specs of inBothModes are declared for the second time.
	declaringShared bool
)

var _ = BeforeEach(func() { watchMode = nsselector.WatchPerNamespace })

// inBothModes is Describe for specs that run once with each namespace's own watches, and once with shared ones.
func inBothModes(text string, body func()) bool { //nolint:unparam // As Describe does, so that it can be called at the top level.
	Describe(text, body)
	return Describe("With shared watches: "+text, func() {
		BeforeEach(func() { watchMode = nsselector.WatchShared })
		declaringShared = true
		body()
		declaringShared = false
	})
}

// itPerNamespace is It for a spec that is about the requests or the permissions of each namespace.
func itPerNamespace(text string, body func(), labels ...string) {
	if !declaringShared {
		It(text, Offset(1), Label(labels...), body)
	}
}

// itFallsBack is It for a spec whose operator has permissions by namespace. Its second run uses WatchAuto.
func itFallsBack(text string, body func()) {
	It(text, Offset(1), func() {
		if isShared() {
			watchMode = nsselector.WatchAuto
		}
		body()
	})
}

func isShared() bool { return watchMode == nsselector.WatchShared }

func newSelector(opts nsselector.Options) *nsselector.Selector {
	GinkgoHelper()
	if opts.Watch == nsselector.WatchPerNamespace {
		opts.Watch = watchMode
	}
	return must(nsselector.New(opts))
}

// byMode returns the value for the current spec.
func byMode[T any](perNamespace, shared T) T {
	if isShared() {
		return shared
	}
	return perNamespace
}

func allWidgets(verbs ...string) tenuretest.Match {
	return tenuretest.Match{Verbs: verbs, Path: "/" + testapi.GroupVersion.Version + "/widgets"}
}

// widgetsIn matches the requests for one namespace, except that its watch may be the shared one.
func widgetsIn(namespace string, verbs ...string) tenuretest.Match {
	if isShared() && slices.Equal(verbs, []string{"watch"}) {
		return allWidgets(verbs...)
	}
	return tenuretest.Match{Verbs: verbs, Path: "/namespaces/" + namespace + "/widgets"}
}

// feedOf matches the list and the watch that fill a namespace which is selected from the start.
func feedOf(namespace string) tenuretest.Match { return byMode(widgetsIn(namespace), allWidgets()) }

// startWithOwnLists is start for a spec in which these namespaces need lists of their own. With shared
// watches they get one only if they join later.
func (o *operator) startWithOwnLists(namespaces ...string) {
	GinkgoHelper()
	if !isShared() {
		o.start()
		return
	}
	for _, name := range namespaces {
		unlabel(name)
	}
	o.start()
	for _, name := range namespaces {
		label(name)
	}
}
