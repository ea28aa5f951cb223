"""Where each request's record goes: a log line, and on AWS also metrics and a trace."""
