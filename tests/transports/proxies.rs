//! WebSocket and HTTP, through real proxies.
