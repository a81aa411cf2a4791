"""The shared pass that validates and repairs what any reader found."""
