# What the two templates of release 0.2.0 that make its certificate need.
tls: {extraNames: []}
