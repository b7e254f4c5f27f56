package tokensource

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"
	"unicode"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// fileRefresh is short because a read costs next to nothing, and because a projected token's exp
// may be a year away although its file rotates every hour.
const fileRefresh = 5 * time.Second

// File reads the token from a projected or plain file of at most 64 KiB: every 5 seconds, whatever
// its expiry, and at once if the server refuses it. White space around the token is ignored, and a
// byte order mark selects UTF-8 or UTF-16.
func File(path string) Source {
	if path == "" {
		return invalidSource("the path of File is empty; set it to the file that holds the token")
	}
	if _, expiry := jwtTimes(path); !expiry.IsZero() {
		return invalidSource("the path of File is itself a token; save it in a file and pass the file's name")
	}
	return Func(func(context.Context) (Token, error) {
		token, err := readFile(path)
		if err != nil {
			return Token{}, fmt.Errorf("token file %q: %w", path, err)
		}
		token.RefreshAfter = fileRefresh
		return token, nil
	})
}

func readFile(path string) (Token, error) {
	// Opening a pipe would block, and could not be repeated.
	info, err := os.Stat(path)
	if err != nil {
		return Token{}, err
	}
	if !info.Mode().IsRegular() {
		return Token{}, errors.New("it is not a regular file; name the file that holds the token")
	}
	file, err := os.Open(path)
	if err != nil {
		return Token{}, err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, maxTokenBytes+1))
	if err != nil {
		return Token{}, err
	}
	return decode(data)
}

// decode reads a token as editors and shells save it.
func decode(data []byte) (Token, error) {
	if len(data) > maxTokenBytes {
		return Token{}, fmt.Errorf("it is larger than %d KiB; it must hold the token alone", maxTokenBytes>>10)
	}
	text, _, err := transform.Bytes(textunicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return Token{}, fmt.Errorf("decoding it: %w; save it as UTF-8", err)
	}
	return Token{Value: strings.TrimFunc(string(text), isInvisible)}.normalized()
}

// isInvisible includes the zero-width characters that come along when a token is copied from a page.
func isInvisible(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) }
