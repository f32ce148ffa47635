package cases

import rh "github.com/hashicorp/go-retryablehttp"

func renamed() {
	client := rh.NewClient() // expect: no-jitter
	client.RetryMax = 9
}
