apiVersion: v2
name: llm-uncertainty-sidecar
description: Scores the answers of tool-using LLM apps from their traces, and says which to doubt.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
