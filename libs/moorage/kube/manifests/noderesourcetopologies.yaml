# NodeResourceTopology, for clusters that do not have it. Install it with `kubectl create`, which never replaces one
# that is there. Fields that are not described are kept as they are written.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: noderesourcetopologies.topology.node.k8s.io
  annotations:
    api-approved.kubernetes.io: https://github.com/kubernetes/enhancements/pull/1870
spec:
  group: topology.node.k8s.io
  scope: Cluster
  names:
    kind: NodeResourceTopology
    listKind: NodeResourceTopologyList
    plural: noderesourcetopologies
    singular: noderesourcetopology
    shortNames: [node-res-topo]
  versions:
    - name: v1alpha1
      served: true
      storage: false
      schema: &schema
        openAPIV3Schema:
          type: object
          x-kubernetes-preserve-unknown-fields: true
          required: [zones]
          properties:
            topologyPolicies: {type: array, items: {type: string}}
            zones:
              type: array
              items:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                required: [name, type]
                properties:
                  name: {type: string}
                  type: {type: string}
    - name: v1alpha2
      served: true
      storage: true
      schema: *schema
