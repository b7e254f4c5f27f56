package scaffold

import (
	"go/format"
	"slices"
	"strconv"
	"strings"
)

// instructions returns the code of the parts, for the user to add by hand.
func instructions(parts []part, program []*source) (string, error) {
	flagImport := `"flag"`
	withPflag := slices.IndexFunc(program, func(s *source) bool { return s.nameOf(pflagPackage) != "" })
	if withPflag >= 0 {
		flagImport = program[withPflag].nameOf(pflagPackage) + " " + strconv.Quote(pflagPackage)
		if name := program[withPflag].nameOf("flag"); name != "" {
			flagImport += "; " + name + ` "flag"`
		}
	}
	usual, err := parse(mainPath, `package main; import ("os"; `+flagImport+`)`)
	if err != nil {
		return "", err
	}
	in := scope{names: newNames(usual, nil), Manager: "mgr", Config: "restConfig", Options: "mgrOptions", logger: "setupLog", usesPflag: withPflag >= 0}
	var flags, before, create, after []string
	for _, p := range parts {
		c, err := p.code(in)
		if err != nil {
			return "", err
		}
		flags, before, after = append(flags, c.flags), append(before, c.before), append(after, c.after, c.builder)
		if p.name == peeringPart.name {
			create = []string{"mgr, err := peering.NewManager(restConfig, mgrOptions, peeringOptions)"}
		}
	}

	var out strings.Builder
	for _, step := range []struct {
		title  string
		blocks []string
	}{
		{"Add these imports", in.imports},
		{"Before the flags are parsed", flags},
		{"Before the manager is made, where restConfig and mgrOptions are its arguments", before},
		{"In place of ctrl.NewManager", create},
		{"After the manager is made", after},
	} {
		text := strings.Join(slices.DeleteFunc(step.blocks, func(block string) bool { return block == "" }), "\n")
		if text == "" {
			continue
		}
		if formatted, err := format.Source([]byte(text)); err == nil { // an import with a name is no statement
			text = string(formatted)
		}
		out.WriteString(step.title + ":\n\n\t" + strings.ReplaceAll(text, "\n", "\n\t") + "\n\n")
	}
	return strings.TrimSuffix(out.String(), "\n"), nil
}
