version: 1
description: Every numeric array, training state included, under its stored name and with its bytes untouched.
generic: true
as_stored: true
rules:
  - {from: "**", to: "**"}
