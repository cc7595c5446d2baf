# For the schedulers and workers that Gateway starts. Its chart has no policy of its own.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dask-gateway-clusters
spec:
  podSelector: &clusters
    matchLabels: {app.kubernetes.io/name: dask-gateway}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [dask-scheduler, dask-worker]}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: dask-gateway}
            matchExpressions:
              - {key: app.kubernetes.io/component, operator: In, values: [traefik, gateway]}
      ports: [{port: 8786, endPort: 8788}]
    # Each cluster's own certificate guards these ports. Dashboards (8787) have no such guard.
    - from:
        - podSelector: *clusters
      ports: [{port: 8786}, {port: 8789, endPort: 65535}]
  egress:
    - to:
        - podSelector: *clusters
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: dask-gateway, app.kubernetes.io/component: gateway}
      ports: [{port: 8000}]
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    # S3. Add the port of your own server if it has another.
    - ports: [{port: 443}]
