apiVersion: v2
name: finer
description: A hospital's FINER learner and taggers, or the consortium's aggregator
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.27.0-0"
