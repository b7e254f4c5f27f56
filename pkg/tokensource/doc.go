// Package tokensource keeps expiring bearer tokens fresh for a rest.Config or any HTTP client.
//
// A [Source] says where tokens come from: [File], [ServiceAccount], [Secret], [OAuth2], a [Func], or a
// [Chain] of these. [New] wraps it in [Credentials], which cache the token and replace it before it
// expires. If the server still answers 401, they fetch another token and send the request once more.
// [Credentials.TransportFor] does the same for a server that refuses a token in another way.
//
// All of that happens on demand, in the transport, so it works before a manager starts and after it
// has stopped. Adding the Credentials to a manager only makes them refresh in the background, without
// waiting for a request.
//
// The package does not handle client certificates. For cloud logins, use client-go's exec plugins.
package tokensource
