# A long-lived CA signs the serving certificate, so a renewal leaves the caBundle as it is.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: readygate-self-signed
  namespace: readygate
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: readygate-issuer
  namespace: readygate
spec:
  isCA: true
  commonName: readygate CA
  secretName: readygate-issuer
  duration: 87600h
  privateKey:
    algorithm: ECDSA
    # With the same key, the renewed CA still vouches for the certificate in use.
    rotationPolicy: Never
  issuerRef:
    name: readygate-self-signed
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: readygate
  namespace: readygate
spec:
  ca:
    secretName: readygate-issuer
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: readygate
  namespace: readygate
spec:
  secretName: readygate-tls
  dnsNames: [readygate.readygate.svc]
  usages: [digital signature, server auth]
  privateKey:
    algorithm: ECDSA
    rotationPolicy: Always
  issuerRef:
    name: readygate
