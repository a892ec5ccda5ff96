package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/millrace/millrace/internal/app/service"
	"github.com/millrace/millrace/internal/files/table"
	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/objstore/s3"
)

const defaultDataDir = ".millrace"

// Annotations of flags.
const (
	otherVariable = "variable"    // the nats tool's variable for it
	section       = "section"     // its heading in --help
	noVariable    = "no variable" // only the command line sets it
)

// addFlags adds a set of flags to a command, under a heading of their own.
func addFlags(cmd *cobra.Command, heading string, flags *pflag.FlagSet) {
	flags.SortFlags, cmd.Flags().SortFlags = false, false
	flags.VisitAll(func(f *pflag.Flag) { _ = flags.SetAnnotation(f.Name, section, []string{heading}) })
	cmd.Flags().AddFlagSet(flags)
	cmd.SetUsageFunc(printUsage)
}

func printUsage(cmd *cobra.Command) error {
	headings, sets := []string{"Flags"}, map[string]*pflag.FlagSet{"Flags": {}}
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		heading := cmp.Or(strings.Join(f.Annotations[section], ""), "Flags")
		if sets[heading] == nil {
			headings, sets[heading] = append(headings, heading), &pflag.FlagSet{}
		}
		sets[heading].AddFlag(f)
	})
	text := fmt.Sprintf("Usage:\n  %s\n\nExamples:\n%s\n", cmd.UseLine(), cmd.Example)
	for _, heading := range headings {
		text += fmt.Sprintf("\n%s:\n%s", heading, sets[heading].FlagUsagesWrapped(120))
	}
	_, err := fmt.Fprint(cmd.OutOrStderr(), text)
	return err
}

func (a *app) addNATSFlags(cmd *cobra.Command) {
	f, n := &pflag.FlagSet{}, &a.nats
	text := func(p *string, name, variable, usage string) {
		f.StringVar(p, name, "", usage+" ($"+variable+")")
		_ = f.SetAnnotation(name, otherVariable, []string{variable})
	}
	text(&n.Server, "server", "NATS_URL", "NATS `URLs`, with commas between them")
	text(&n.Context, "context", "NATS_CONTEXT", "a context of the nats tool, in place of --server")
	f.StringVar(&n.DataDir, "data-dir", defaultDataDir, "`directory` of the embedded server, which is used without --server")
	f.BoolVar(&n.NoSync, "no-sync", false, "let the embedded server and directory targets report writes before they are on the disk")
	text(&n.Creds, "creds", "NATS_CREDS", "credentials `file`")
	text(&n.NKey, "nkey", "NATS_NKEY", "NKey seed `file`")
	text(&n.User, "user", "NATS_USER", "user name")
	text(&n.Password, "password", "NATS_PASSWORD", "password")
	text(&n.Token, "token", "NATS_TOKEN", "token")
	text(&n.CA, "tlsca", "NATS_CA", "`file` of certificate authorities")
	text(&n.Cert, "tlscert", "NATS_CERT", "client certificate `file`")
	text(&n.Key, "tlskey", "NATS_KEY", "client key `file`")
	f.BoolVar(&n.TLSFirst, "tlsfirst", false, "shake hands for TLS before the server's greeting")
	f.StringVar(&n.Domain, "js-domain", "", "JetStream domain")
	f.StringVar(&n.InboxPrefix, "inbox-prefix", "", "`subject` under which replies come (default _INBOX)")
	addFlags(cmd, "NATS", f)
}

func (a *app) addS3Flags(cmd *cobra.Command) {
	f, c := &pflag.FlagSet{}, &a.host.Targets.S3
	*c, a.host.Targets.Catalogs = s3.FromEnv(), table.AccessFromEnv()
	text := func(p *string, name, usage string) {
		f.StringVar(p, name, *p, usage)
		f.Lookup(name).DefValue = "" // the environment's values stay out of --help
	}
	text(&c.Endpoint, "endpoint-url", "`URL` of a store other than AWS ($AWS_ENDPOINT_URL)")
	text(&c.Region, "region", "the bucket's region ($AWS_REGION)")
	text(&c.CABundle, "ca-bundle", "`file` of certificate authorities ($AWS_CA_BUNDLE)")
	f.BoolVar(&c.PathStyle, "path-style", c.PathStyle, "put the bucket in the path on AWS too")
	f.BoolVar(&c.VirtualHost, "virtual-host", c.VirtualHost, "put the bucket in the host name with --endpoint-url too")
	text(&c.Encryption, "sse", "server-side encryption: AES256 or aws:kms")
	text(&c.KMSKeyID, "sse-kms-key-id", "the key for --sse aws:kms")
	addFlags(cmd, "S3", f)
}

func (a *app) addJSONFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&a.json, "json", false, "print the result as JSON")
}

// readEnvironment sets the flags that the command line has not.
func readEnvironment(flags *pflag.FlagSet, nats *service.NATS) (err error) {
	// The nearest of the three ways to name a server wins: the command line,
	// then Millrace's variables, then those of the nats tool.
	named := func() bool { return flags.Changed("server") || flags.Changed("context") || flags.Changed("data-dir") }
	for _, variableOf := range []func(*pflag.Flag) string{
		func(f *pflag.Flag) string { return "MILLRACE_" + strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_")) },
		func(f *pflag.Flag) string { return strings.Join(f.Annotations[otherVariable], "") },
	} {
		serverNamed := named()
		flags.VisitAll(func(f *pflag.Flag) {
			variable := variableOf(f)
			value := os.Getenv(variable)
			if _, typed := f.Annotations[noVariable]; typed || f.Changed || value == "" || slices.Contains([]string{"help", "version", "discard", "id"}, f.Name) || serverNamed && (f.Name == "server" || f.Name == "context") {
				return
			}
			if setErr := flags.Set(f.Name, value); setErr != nil {
				err = errors.Join(err, fmt.Errorf("%s: %w", variable, setErr))
			}
		})
	}
	if flags.Changed("data-dir") && nats.DataDir == "" {
		err = errors.Join(err, errors.New("--data-dir is empty"))
	}
	return err
}

// specFlags is a spec as a command line and its -f give it.
type specFlags struct {
	spec  spec.Spec
	flags *pflag.FlagSet
	file  string
}

func addSpecFlags(cmd *cobra.Command) *specFlags {
	s := &specFlags{}
	s.flags = s.spec.Flags()
	cmd.Flags().StringVarP(&s.file, "file", "f", "", "read the spec from this YAML `file`, whose fields are the flags' names; flags win")
	addFlags(cmd, "Spec", s.flags)
	return s
}

// read completes the spec from the file, and from a NAME among the arguments.
func (s *specFlags) read(args ...string) error {
	if s.file != "" {
		data, err := os.ReadFile(s.file)
		if err != nil {
			return usage(err)
		}
		if err := spec.ReadYAML(data, s.flags); err != nil {
			return spec.Errorf("%s: %w", s.file, err)
		}
	}
	if len(args) > 0 {
		s.spec.Name = args[0]
	}
	return locate(&s.spec)
}

// locate makes a spec's target absolute, since services have other working directories.
func locate(s *spec.Spec) error {
	if s.To != "" {
		location, err := target.Parse(s.To)
		if err != nil {
			return usage(err)
		}
		s.To = location.String()
	}
	return nil
}

// arguments accepts from least to most arguments, or any number more if most is negative.
func arguments(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least {
			return fmt.Errorf("an argument is missing: %s", cmd.UseLine())
		}
		if most >= 0 && len(args) > most {
			return fmt.Errorf("unexpected argument %q: %s", args[most], cmd.UseLine())
		}
		return nil
	}
}

// addJSONLinesFlag lets a script give --json to a command that prints nothing else.
func (a *app) addJSONLinesFlag(cmd *cobra.Command) {
	a.addJSONFlag(cmd)
	cmd.Flags().Lookup("json").Hidden = true
}
