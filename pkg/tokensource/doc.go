// Package tokensource keeps expiring bearer tokens fresh for a rest.Config or any HTTP client.
//
// A [Source] says where tokens come from: [File], [ServiceAccount], [Secret], [OAuth2], a [Func],
// or a [Chain] of these. [New] wraps it in [Credentials], which cache the token, replace it before
// it expires, and send a request once more if the server refuses it all the same.
//
// All of that happens on demand, in the transport, so it works before a manager starts and after
// it has stopped. Adding the Credentials to a manager only moves each fetch ahead of need.
//
// Client certificates are out of scope, and client-go's exec plugins already serve cloud logins.
package tokensource
