package target

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/millrace/millrace/objstore"
)

// Location is where a target is.
type Location struct {
	// Bucket is empty for a directory.
	Bucket string
	// Path is a bucket's prefix, with no slash at either end, or a directory's absolute path.
	Path string
}

// scheme has two letters or more, since C:/out is a path.
var scheme = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9+.-]+):/`)

// Parse reads a directory's path, which it makes absolute, or s3://bucket/prefix.
// As with the aws tool, a prefix is taken as it is, with no percent-decoding.
func Parse(url string) (Location, error) {
	if rest, ok := strings.CutPrefix(url, "s3://"); ok {
		return parseBucket(rest)
	}
	if match := scheme.FindStringSubmatch(url); match != nil {
		return Location{}, fmt.Errorf("a target that starts with %q is not supported; give a directory or s3://bucket/prefix", match[0])
	}
	if url == "" {
		return Location{}, errors.New("no target is given; give a directory or s3://bucket/prefix")
	}
	path, err := filepath.Abs(url)
	if err != nil {
		return Location{}, fmt.Errorf("the target %s: %w", url, err)
	}
	return Location{Path: path}, nil
}

func parseBucket(rest string) (Location, error) {
	bucket, prefix, _ := strings.Cut(rest, "/")
	// The text is not quoted, since it may be KEY:SECRET@bucket.
	if bucket == "" || strings.ContainsAny(bucket, ":@?") {
		return Location{}, errors.New("an S3 target is s3://bucket/prefix; the endpoint goes in AWS_ENDPOINT_URL, and credentials in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	}
	if prefix = strings.TrimSuffix(prefix, "/"); prefix != "" {
		if err := objstore.CheckKey(prefix); err != nil {
			return Location{}, fmt.Errorf("the prefix of the target s3://%s: %w", rest, err)
		}
	}
	return Location{Bucket: bucket, Path: prefix}, nil
}

// String returns a form that Parse reads back, whatever the working directory.
func (l Location) String() string {
	if l.Bucket == "" {
		return l.Path
	}
	return strings.TrimSuffix("s3://"+l.Bucket+"/"+l.Path, "/")
}

// contains compares whole segments, so that "out" does not contain "outer".
func (l Location) contains(inner Location) bool {
	folder := func(l Location) string { return strings.TrimSuffix(filepath.ToSlash(l.String()), "/") + "/" }
	return l.Bucket == inner.Bucket && strings.HasPrefix(folder(inner), folder(l))
}

// resolve follows the symbolic links in as much of a directory's path as exists.
func (l Location) resolve() (Location, error) {
	if l.Bucket != "" {
		return l, nil
	}
	existing, rest := l.Path, ""
	for {
		_, err := os.Lstat(existing)
		if !errors.Is(err, fs.ErrNotExist) || existing == filepath.Dir(existing) {
			break
		}
		existing, rest = filepath.Dir(existing), filepath.Join(filepath.Base(existing), rest)
	}
	resolved, err := filepath.EvalSymlinks(existing)
	if err != nil {
		return Location{}, fmt.Errorf("cannot tell where %s leads: %w", l, err)
	}
	return Location{Path: filepath.Join(resolved, rest)}, nil
}

// Parents returns the places that hold l, the nearest first, with no link left in them.
func (l Location) Parents() (parents []Location, err error) {
	if l, err = l.resolve(); err != nil {
		return nil, err
	}
	for {
		above := l
		if above.Path = filepath.Dir(l.Path); l.Bucket != "" {
			above.Path = l.Path[:max(0, strings.LastIndexByte(l.Path, '/'))]
		}
		if above == l {
			return parents, nil
		}
		parents, l = append(parents, above), above
	}
}

// ErrNotAllowed means that a target lies outside every place of an AllowList.
var ErrNotAllowed = errors.New("the target is not allowed")

// AllowList is the value of --allow-target. An empty one allows every target.
type AllowList []Location

// ParseAllowList reads the places at or under which targets may lie.
func ParseAllowList(urls []string) (AllowList, error) {
	list := make(AllowList, len(urls))
	for i, url := range urls {
		location, err := Parse(url)
		if err == nil {
			list[i], err = location.resolve()
		}
		if err != nil {
			return nil, fmt.Errorf("--allow-target: %w", err)
		}
	}
	return list, nil
}

// Check returns ErrNotAllowed unless the target at url is allowed.
func (a AllowList) Check(url string) error {
	location, err := Parse(url)
	if err == nil {
		_, err = a.admit(location)
	}
	return err
}

// admit returns the place to open: the one that was checked, with no link left in it.
func (a AllowList) admit(location Location) (Location, error) {
	if len(a) == 0 {
		return location, nil
	}
	resolved, err := location.resolve()
	if err != nil {
		return Location{}, fmt.Errorf("%w: %w", ErrNotAllowed, err)
	}
	if !slices.ContainsFunc(a, func(allowed Location) bool { return allowed.contains(resolved) }) {
		return Location{}, fmt.Errorf("%w: %s is outside %v; change the pipeline's --to or the service's --allow-target", ErrNotAllowed, resolved, []Location(a))
	}
	return resolved, nil
}
