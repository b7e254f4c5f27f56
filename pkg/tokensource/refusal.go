package tokensource

import (
	"bytes"
	"fmt"
	"io"
	"net/http"

	"github.com/tenure-operator/tenure/internal/usercode"
)

// maxPeek is how much of a body API.Refused can read.
const maxPeek = 4 << 10

// isRefusal reports whether resp refuses the token. After an error, resp is closed.
func (t *transport) isRefusal(resp *http.Response) (bool, error) {
	// The body of a 101 is the connection itself, which the caller must still be able to write to.
	if t.refused == nil || resp.StatusCode == http.StatusSwitchingProtocols {
		return resp.StatusCode == http.StatusUnauthorized, nil
	}
	if resp.Body == nil {
		resp.Body = http.NoBody
	}
	body, view := &peekedBody{ReadCloser: resp.Body}, *resp
	view.Body = io.NopCloser(io.LimitReader(peeker{body}, maxPeek))
	refused, err := usercode.Get(func() (bool, error) { return t.refused(&view), nil })
	if err != nil {
		_ = resp.Body.Close()
		return false, fmt.Errorf("tokensource: API.Refused: %w", err)
	}
	resp.Body = body
	return refused, nil
}

// peekedBody is a response body that first repeats what was read through its peeker.
type peekedBody struct {
	io.ReadCloser
	start bytes.Buffer
	err   error // what ended the body during the peek
}

func (b *peekedBody) Read(p []byte) (int, error) {
	switch {
	case b.start.Len() > 0:
		return b.start.Read(p)
	case b.err != nil:
		return 0, b.err
	default:
		return b.ReadCloser.Read(p)
	}
}

type peeker struct{ body *peekedBody }

func (r peeker) Read(p []byte) (n int, err error) {
	if b := r.body; b.err == nil {
		n, b.err = b.ReadCloser.Read(p)
		b.start.Write(p[:n])
	}
	return n, r.body.err
}
