// Package connection gives a client connections of its own, which it can close without disturbing
// the manager's.
package connection

import (
	"net"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"
)

// Dedicated returns a copy of cfg that is fit for watches, and the dialer that tracks its
// connections. Setting Dial is what keeps client-go from sharing a transport with other clients.
// A cfg that brings its own Transport keeps using that, and the dialer then tracks nothing.
func Dedicated(cfg *rest.Config) (*rest.Config, *connrotation.Dialer) {
	cfg = rest.CopyConfig(cfg)
	cfg.Timeout = 0 // it would end every watch
	if cfg.Dial == nil {
		cfg.Dial = (&net.Dialer{Timeout: 30 * time.Second, KeepAlive: 30 * time.Second}).DialContext // as client-go's
	}
	dialer := connrotation.NewDialer(cfg.Dial)
	cfg.Dial = dialer.DialContext
	return cfg, dialer
}
