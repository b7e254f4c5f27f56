// Package mirror runs an informer from an adopter's cache.Options.NewInformer beside the cache.
//
// The cache has no SharedIndexInformer of its own. So the adopter's lists and watches the cache instead
// of the API server, and whatever it measures is true of the cache. It makes no request, and nothing
// reads from it.
//
// Each feed has one lock, and calls no other code under it.
package mirror
