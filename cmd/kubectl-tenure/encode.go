package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf16"

	"go.yaml.in/yaml/v3"
)

// The encoders escape line breaks within a value, so one that is left belongs to the layout.

func jsonEscape(char rune) string {
	switch high, low := utf16.EncodeRune(char); {
	case char == '\n':
		return "\n"
	case high != unicode.ReplacementChar:
		return fmt.Sprintf(`\u%04x\u%04x`, high, low)
	default:
		return fmt.Sprintf(`\u%04x`, char)
	}
}

func yamlEscape(char rune) string {
	if char == '\n' {
		return "\n"
	}
	return fmt.Sprintf(`\U%08x`, char)
}

func toJSON(r report, spell func(rune) string) (string, error) {
	text, err := json.MarshalIndent(r, "", "    ")
	return escape(string(text), spell) + "\n", err
}

// toYAML does not use sigs.k8s.io/yaml, which prints the marks that reverse text as they are, and
// changes or refuses some control characters.
func toYAML(r report) (string, error) {
	text, err := toJSON(r, yamlEscape)
	if err != nil {
		return "", err
	}
	var document yaml.Node
	if err := yaml.Unmarshal([]byte(text), &document); err != nil {
		return "", err
	}
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	err = errors.Join(useYAMLStyle(&document), encoder.Encode(&document), encoder.Close())
	return escape(out.String(), yamlEscape), err
}

// useYAMLStyle converts JSON's braces and quotes to YAML's block style. Text that needs escapes keeps
// its double quotes.
func useYAMLStyle(node *yaml.Node) error {
	if node.Tag == "!!str" {
		// Unquoted, these two have a meaning in YAML 1.1 that the encoder overlooks.
		if node.Value == "<<" || node.Value == "=" || strings.ContainsFunc(node.Value, unprintable) {
			return nil
		}
		return node.Encode(node.Value)
	}
	node.Style = 0
	for _, child := range node.Content {
		if err := useYAMLStyle(child); err != nil {
			return err
		}
	}
	return nil
}
