"""Where files come from: pip's configuration, mirrors, index pages and downloads."""
