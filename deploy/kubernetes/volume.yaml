# The job folder: job files, input, saved work and results. Every pod mounts it at /jobs.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: l1dist-jobs
spec:
  # Set storageClassName to a shared file system, unless the default class is one.
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 100Gi
