package s3

import (
	"cmp"
	"errors"
	"net/url"
	"regexp"
	"strings"

	"github.com/minio/minio-go/v7"
)

const anyRegion = "https://s3.amazonaws.com"

// publicRegion matches the regions that are, but for China's, under amazonaws.com.
var publicRegion = regexp.MustCompile(`^[a-z]{2}(-gov)?-[a-z]+-\d+$`)

// regional returns AWS's endpoint for the region, or nothing if minio-go is to find it.
func (c Config) regional() string {
	if !publicRegion.MatchString(c.Region) || strings.HasPrefix(c.Region, "cn-") {
		return ""
	}
	service := "s3"
	if c.fips {
		service += "-fips"
	}
	if !c.ipv4Only {
		service += ".dualstack"
	}
	return "https://" + service + "." + c.Region + ".amazonaws.com"
}

// endpoint never quotes the setting, which may hold a password.
func (c Config) endpoint() (*url.URL, error) {
	named := cmp.Or(c.Endpoint, c.regional())
	u, err := url.Parse(cmp.Or(named, anyRegion))
	switch {
	case strings.Contains(c.Endpoint, "@"):
		return nil, errors.New("the S3 endpoint holds credentials; put them in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	case err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https":
		return nil, errors.New("the S3 endpoint is not a URL such as https://minio.example:9000; mend AWS_ENDPOINT_URL")
	case strings.Trim(u.Path, "/") != "" || u.RawQuery != "" || u.Fragment != "":
		return nil, errors.New("the S3 endpoint has a path or a query; give the host alone, and the bucket in s3://bucket/prefix")
	case c.fips && named == "":
		return nil, errors.New("a FIPS endpoint belongs to a region; set AWS_REGION, or AWS_ENDPOINT_URL")
	}
	return &url.URL{Scheme: u.Scheme, Host: u.Host}, nil
}

func onAWS(endpoint *url.URL) bool {
	return strings.HasSuffix(strings.TrimSuffix(endpoint.Hostname(), ".cn"), ".amazonaws.com")
}

// keepHost stops minio-go from replacing a host of AWS with one from its own table,
// which is dual-stack, and is us-east-1's for a region that it does not know.
func (c Config) keepHost(client *minio.Core, endpoint *url.URL, bucket string) {
	global := endpoint.String() == anyRegion
	client.SetS3EnableDualstack(global && !c.ipv4Only || strings.Contains(endpoint.Host, ".dualstack."))
	if !global && !strings.Contains(bucket, ".") {
		client.SetS3TransferAccelerate(endpoint.Host) // the one host that it takes as given; it refuses dots
	}
}
