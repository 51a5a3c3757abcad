version: 1
extends: parts/generic
