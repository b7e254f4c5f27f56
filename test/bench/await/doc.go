// Package await benchmarks pkg/await beside client-go's UntilWithSync.
package await
