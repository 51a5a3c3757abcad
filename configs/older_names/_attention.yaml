version: 1
extends: parts/attention
