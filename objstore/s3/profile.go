package s3

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"gopkg.in/ini.v1"
)

// profile is what the shared AWS files say. minio-go reads their credentials, but
// neither their settings nor whether the profile is there at all.
type profile struct {
	name                       string
	region, endpoint, caBundle string
	hasCredentials             bool
	err                        error // why the chain must stop here rather than take another identity
}

func readProfile() profile {
	named := os.Getenv("AWS_PROFILE")
	p := profile{name: cmp.Or(named, "default")}
	section := "profile " + p.name
	if p.name == "default" {
		section = p.name
	}
	config, configErr := readSection("AWS_CONFIG_FILE", "config", section)
	keys, keysErr := readSection("AWS_SHARED_CREDENTIALS_FILE", "credentials", p.name)
	get := func(key string) string { return cmp.Or(keys[key], config[key]) }

	p.region, p.endpoint, p.caBundle = get("region"), get("endpoint_url"), get("ca_bundle")
	p.hasCredentials = cmp.Or(get("aws_access_key_id"), get("credential_process"), get("sso_role_name")) != ""
	switch {
	case configErr != nil || keysErr != nil:
		p.err = cmp.Or(configErr, keysErr)
	case get("role_arn") != "":
		p.err = errors.New("it assumes a role, which is not supported; use the output of `aws configure export-credentials --format env`")
	case named != "" && config == nil && keys == nil:
		p.err = errors.New("no shared AWS file has it; mend AWS_PROFILE")
	}
	return p
}

// readSection returns nil if the file or the section is missing.
func readSection(variable, file, section string) (map[string]string, error) {
	path := os.Getenv(variable)
	if path == "" {
		home, _ := os.UserHomeDir()
		if home == "" {
			return nil, nil
		}
		path = filepath.Join(home, ".aws", file)
	}
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	parsed, err := ini.LoadSources(ini.LoadOptions{AllowNestedValues: true}, data)
	if err != nil {
		// The parser's message quotes the line, which may be a secret.
		return nil, fmt.Errorf("%s is not a valid INI file", path)
	}
	if !parsed.HasSection(section) {
		return nil, nil
	}
	return parsed.Section(section).KeysHash(), nil
}
