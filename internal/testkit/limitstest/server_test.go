package limitstest

import "github.com/nats-io/nats-server/v2/server"

func smallMessages(o *server.Options) { o.MaxPayload = 64 << 10 }
