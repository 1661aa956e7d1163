# Add these jobs to .gitlab-ci.yml, and set the CI/CD variables TORPOR_SERVER, TORPOR_TOKEN
# (masked) and TORPOR_CLIENT_URL (where you keep bin/torpor from `make build`).
# GitLab shows the URL on the merge request, and stops the environment when that is closed.
.torpor:
  stage: deploy
  image: buildpack-deps:bookworm-scm
  resource_group: preview-$CI_MERGE_REQUEST_IID
  variables:
    APP: shop
  before_script:
    - curl -fsSL -o /usr/local/bin/torpor "$TORPOR_CLIENT_URL"
    - chmod +x /usr/local/bin/torpor

preview:
  extends: .torpor
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    - url=$(torpor deploy --name "$APP" --preview "mr-$CI_MERGE_REQUEST_IID" --discard-data)
    # A private preview's link admits whoever can read it.
    - if [ "$CI_PROJECT_VISIBILITY" != private ]; then url=$(echo "$url" | cut -d/ -f1-3 | cut -d'?' -f1); fi
    - echo "PREVIEW_URL=$url" >preview.env
  artifacts:
    reports:
      dotenv: preview.env
  environment:
    name: preview/mr-$CI_MERGE_REQUEST_IID
    url: $PREVIEW_URL
    on_stop: remove-preview

remove-preview:
  extends: .torpor
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
      when: manual
  allow_failure: true # it may have expired already
  variables:
    GIT_STRATEGY: none # the branch may be gone
  script:
    - torpor rm "$APP" --preview "mr-$CI_MERGE_REQUEST_IID"
  environment:
    name: preview/mr-$CI_MERGE_REQUEST_IID
    action: stop
