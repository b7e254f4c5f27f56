// Package tokensource benchmarks pkg/tokensource beside client-go's cached, resettable token source.
package tokensource
