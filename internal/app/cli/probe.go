package cli

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/app/service"
	"github.com/millrace/millrace/internal/pipeline/spec"
)

func (a *app) probeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "probe [URL]",
		Short: "Ask a service whether it is ready, where there is no curl",
		Long:  "Probe gets a URL, or /readyz of the service at --http. It exits 0 if the answer is 200, and 1 otherwise.",
		Example: `  millrace probe --http :8080
  millrace probe http://127.0.0.1:8080/healthz`,
		Args: arguments(0, 1),
	}
	address := cmd.Flags().String("http", "", "the service's `address`, as it was given to it")
	timeout := cmd.Flags().Duration("timeout", 3*time.Second, "fail after this long")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		url := *address
		if len(args) > 0 {
			url = args[0]
		} else if url == "" {
			return spec.Errorf("give a URL, or --http")
		}
		if !strings.Contains(url, "://") {
			url = "http://" + service.Loopback(strings.TrimPrefix(url, "0.0.0.0")) + "/readyz"
		}
		request, err := http.NewRequestWithContext(cmd.Context(), http.MethodGet, url, nil)
		if err != nil {
			return spec.Errorf("%s is not a URL such as http://127.0.0.1:8080/readyz", url) // err may quote a password
		}
		response, err := (&http.Client{Timeout: *timeout, Transport: &http.Transport{}}).Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(io.LimitReader(response.Body, 4096)) // the status decides
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("%s: %s", response.Status, strings.TrimSpace(string(body)))
		}
		_, err = a.stdout.Write(body)
		return err
	}
	return cmd
}
