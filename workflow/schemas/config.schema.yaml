# Generated from parcelwise.pipeline.config by `make format`.
$schema: https://json-schema.org/draft/2020-12/schema
additionalProperties: false
description: The settings of a run.
properties:
  studies:
    description: Studies to run, by name.
    minProperties: 1
    patternProperties:
      ^(?!(?i:logs|tables|trees|masks)\Z)\w([\w .+-]{0,80}\w)?(?<!\.html)(?<!\.md)\Z:
        additionalProperties: false
        description: A study. After validation its paths are absolute and its lists of models are complete.
        properties:
          mask:
            anyOf:
            - oneOf:
              - {type: string}
              - additionalProperties: false
                properties:
                  url: {description: URL of the mask., type: string}
                  sha256: {description: SHA-256 checksum of the file., pattern: '^[0-9a-f]{64}$', type: string}
                required: [url, sha256]
                type: object
            - {type: 'null'}
            default: null
            description: Mask image of the voxels to decode, `mni152`, or a download. By default each
              split uses the voxels that have data in 90% of its training maps.
          mask_threshold:
            default: null
            description: Threshold for a non-binary `mask` file, such as a probability map. Voxels above
              it are included.
            type: [number, 'null']
          mesh:
            anyOf:
            - oneOf:
              - {type: string}
              - additionalProperties: false
                properties:
                  left:
                    default: null
                    description: Left hemisphere, in GIFTI or FreeSurfer format.
                    type: [string, 'null']
                  right:
                    default: null
                    description: Right hemisphere.
                    type: [string, 'null']
                type: object
            - {type: 'null'}
            default: null
            description: 'For surface and CIFTI maps, the mesh that defines neighbours and distances:
              a name such as `fsaverage5`, or a file for each hemisphere.'
          table:
            default: null
            description: 'Source: a samples table, in TSV or CSV.'
            type: [string, 'null']
          test_table:
            default: null
            description: Samples table of an independent cohort. Models are trained on all of `table`,
              and tested on this.
            type: [string, 'null']
          neurovault:
            anyOf:
            - {type: integer}
            - additionalProperties: false
              properties:
                id: {description: Collection ID., type: integer}
                label:
                  default: null
                  description: Image metadata field with the class; by default `contrast_definition`.
                  type: [string, 'null']
                subject:
                  default: null
                  description: Image metadata field with the subject ID. Required, except for the FGL
                    paper's five collections.
                  type: [string, 'null']
                subject_pattern:
                  default: null
                  description: Regular expression that extracts the subject ID from that field, such as
                    `'Subject (\d+)'`.
                  type: [string, 'null']
                url:
                  default: null
                  description: Base URL of another NeuroVault server.
                  type: [string, 'null']
                connections:
                  anyOf:
                  - {minimum: 1, maximum: 8, type: integer}
                  - {type: 'null'}
                  default: null
                  description: Concurrent downloads; by default 3.
                attempts:
                  anyOf:
                  - {minimum: 1, type: integer}
                  - {type: 'null'}
                  default: null
                  description: Attempts per request; by default 6.
              required: [id]
              type: object
            - {type: 'null'}
            default: null
            description: 'Source: a NeuroVault collection ID, or a mapping of these keys.'
          dataset:
            anyOf:
            - enum: [demo, localizer, mixed_gambles, haxby]
              type: string
            - additionalProperties: false
              properties:
                name:
                  description: Name of the data set.
                  enum: [demo, localizer, mixed_gambles, haxby]
                  type: string
                n_subjects:
                  anyOf:
                  - {minimum: 1, type: integer}
                  - {type: 'null'}
                  default: null
                  description: Number of subjects; by default all.
              required: [name]
              type: object
            - {type: 'null'}
            default: null
            description: 'Source: `demo` (synthetic, offline), or nilearn''s `localizer`, `mixed_gambles`
              or `haxby`.'
          simulation:
            anyOf:
            - enum: [voronoi, regions]
              type: string
            - additionalProperties: false
              properties:
                name:
                  description: Name of the simulation.
                  enum: [voronoi, regions]
                  type: string
                n_samples:
                  anyOf:
                  - {minimum: 10, type: integer}
                  - {type: 'null'}
                  default: null
                  description: '`voronoi`: number of images.'
                size:
                  anyOf:
                  - {minimum: 4, type: integer}
                  - {type: 'null'}
                  default: null
                  description: '`voronoi`: image width in pixels.'
                n_sites:
                  anyOf:
                  - {minimum: 2, type: integer}
                  - {type: 'null'}
                  default: null
                  description: '`voronoi`: number of cells.'
                n_groups:
                  anyOf:
                  - {minimum: 2, type: integer}
                  - {type: 'null'}
                  default: null
                  description: '`voronoi`: number of cell groups.'
                n_classes:
                  anyOf:
                  - {minimum: 2, type: integer}
                  - {type: 'null'}
                  default: null
                  description: '`voronoi`: number of classes.'
                n_trials:
                  anyOf:
                  - {minimum: 1, type: integer}
                  - {type: 'null'}
                  default: null
                  description: '`regions`: number of trials.'
                n_train:
                  anyOf:
                  - {minimum: 10, type: integer}
                  - {type: 'null'}
                  default: null
                  description: '`regions`: training-set size.'
                n_test:
                  anyOf:
                  - {minimum: 5, type: integer}
                  - {type: 'null'}
                  default: null
                  description: '`regions`: test-set size.'
              required: [name]
              type: object
            - {type: 'null'}
            default: null
            description: 'Source: `voronoi` (FGL paper) or `regions` (VBK paper). The defaults of these
              keys are the paper''s.'
          glm:
            anyOf:
            - additionalProperties: false
              description: The model that is fitted to each run of a table with `events`.
              properties:
                betas:
                  default: run
                  description: One beta for each condition of each `run`, or for each `trial` by least
                    squares separate.
                  enum: [run, trial]
                  type: string
                condition: {default: trial_type, description: Column of the events files that names the
                    conditions., type: string}
                baseline:
                  default: []
                  description: Conditions to leave unmodelled as the implicit baseline, such as `[rest]`.
                  items:
                    type: [string, integer, number]
                  type: array
                hrf:
                  default: glover
                  description: Haemodynamic response function.
                  enum: [glover, spm]
                  type: string
                high_pass: {default: 0.01, description: 'Cutoff of the cosine drift regressors, in Hz.',
                  maximum: 0.1, minimum: 0, type: number}
                noise_model:
                  default: ar1
                  description: Prewhitening by each voxel's `ar1` coefficient, or none (`ols`).
                  enum: [ar1, ols]
                  type: string
                confounds:
                  anyOf:
                  - items: {type: string}
                    type: array
                    uniqueItems: true
                  - {type: 'null'}
                  default: null
                  description: 'Nuisance regressors: columns of the confounds files, or fMRIPrep''s `motion`,
                    `motion24`, `wm_csf`, `global_signal`, `compcor` and `scrub`. By default `motion`
                    for fMRIPrep''s files, and every column of others.'
                repetition_time:
                  anyOf:
                  - {exclusiveMinimum: 0, maximum: 60, type: number}
                  - {type: 'null'}
                  default: null
                  description: In seconds. It overrides the sidecars and the headers.
                slice_time_ref:
                  anyOf:
                  - {maximum: 1, minimum: 0, type: number}
                  - {type: 'null'}
                  default: null
                  description: Time of the reference slice, as a proportion of the repetition time. By
                    default from the sidecar's `StartTime`, else 0.
              type: object
            - {type: 'null'}
            default: null
            description: First-level GLM of a table with `events`; by default one beta for each condition
              and run.
          label:
            default: null
            description: Column of class labels; by default `label`.
            type: [string, 'null']
          target:
            default: null
            description: Column of regression targets; by default `target`.
            type: [string, 'null']
          positive_class:
            default: null
            description: With two classes, the one whose recall is the sensitivity; by default the last
              in sorted order.
            type: [string, integer, number, 'null']
          keep:
            additionalProperties:
              items:
                type: [string, integer, number]
              minItems: 1
              type: array
            default: {}
            description: 'Include only rows with these values, such as `{label: [face, house]}`.'
            type: object
          drop:
            additionalProperties:
              items:
                type: [string, integer, number]
              minItems: 1
              type: array
            default: {}
            description: 'Exclude rows with these values, such as `{label: [rest]}`.'
            type: object
          relabel:
            additionalProperties:
              type: [string, integer, number]
            default: {}
            description: 'Rename or merge classes, such as `{heat: high, rejection: high}`. Other classes
              are unchanged. `transfer` takes the table''s names; `keep` and `drop` take either.'
            type: object
          grid:
            default: coarser
            description: 'The voxel grid to resample to: that of the `mask`, that of the `maps`, or the
              `coarser` of the two. Without a `mask`, `coarser` subsamples whole-brain lesion maps to
              2 mm.'
            enum: [coarser, mask, maps]
            type: string
          smoothing_fwhm: {default: 0, description: 'FWHM of Gaussian smoothing of each map, in millimetres.',
            maximum: 100, minimum: 0, type: number}
          standardize:
            default: none
            description: '`run` z-scores each voxel within each subject''s `run`, for raw BOLD. `image`
              z-scores each map across its voxels. `subject` subtracts each subject''s mean map.'
            enum: [none, image, run, subject]
            type: string
          confounds:
            items: {type: string}
            type: array
            uniqueItems: true
            default: []
            description: Columns to regress out of every voxel, fitted on the training set.
          categorical:
            default: []
            description: Confounds that are categorical although coded as numbers.
            items: {type: string}
            type: array
          parcel_means:
            anyOf:
            - {minimum: 1, type: integer}
            - {type: 'null'}
            default: null
            description: Reduce the voxels to the means of this many Ward parcels.
          models:
            items:
              anyOf:
              - {type: string}
              - additionalProperties: false
                properties:
                  model: {description: 'Name of a model, such as `fgl`, or the import path of a scikit-learn
                      estimator, such as `sklearn.ensemble.RandomForestClassifier`.', type: string}
                  name:
                    anyOf:
                    - {pattern: '^\w[\w.+-]{0,80}\Z', type: string}
                    - {type: 'null'}
                    default: null
                    description: Name in the results, so that one model can run with several settings.
                  settings:
                    additionalProperties: true
                    default: {}
                    description: 'Hyperparameters of the estimator, such as `{epochs: 5}`.'
                    type: object
                  sweep:
                    additionalProperties:
                      items: {}
                      type: array
                      uniqueItems: true
                      minItems: 1
                    default: {}
                    description: 'One hyperparameter and its values, for an ablation: `{widths: [[1],
                      [2], [4]]}`.'
                    maxProperties: 1
                    type: object
                  standardize:
                    default: null
                    description: For an import path, whether each voxel is z-scored on the training set;
                      by default it is.
                    type: [boolean, 'null']
                  kmeans:
                    anyOf:
                    - additionalProperties: false
                      properties:
                        n_clusters: {description: Number of clusters., minimum: 1, type: integer}
                        features:
                          default: profiles
                          description: Cluster the voxels' `values`, or their class-mean `profiles` and
                            coordinates.
                          enum: [profiles, values]
                          type: string
                      required: [n_clusters]
                      type: object
                    - {type: 'null'}
                    default: null
                    description: Use k-means clusters of the training maps instead of the parcellation.
                required: [model]
                type: object
            minItems: 1
            type: array
            default: [fgl, linear]
            description: Models to fit. Each is a name, or a mapping of these keys.
          tree: {default: training, description: 'Source of the parcellation: a Ward tree of each split''s
              `training` maps, a name under `trees`, or the `true_groups` of the Voronoi simulation.',
            type: string}
          levels:
            anyOf:
            - items: {minimum: 1, type: integer}
              type: array
              uniqueItems: true
              minItems: 1
            - {type: 'null'}
            default: null
            description: Number of parcels at each level. By default 1024, 256 and 32, scaled down below
              4,096 voxels.
          design:
            default: holdout
            description: 'Cross-validation scheme: repeated `holdout`, `kfold`, `leave_one_out` (one group
              per split) or `transfer`.'
            enum: [holdout, kfold, leave_one_out, transfer]
            type: string
          group: {default: subject, description: 'Grouping column: no value is in both the training and
              the test set. `none` if all rows are independent.', type: string}
          within:
            default: null
            description: Column, usually `subject`, whose values are decoded separately.
            type: [string, 'null']
          splits: {default: 10, description: 'Number of hold-out splits, or the k of k-fold.', minimum: 1,
            maximum: 2000, type: integer}
          test_size: {default: 0.3, description: Proportion of groups in the test set of a hold-out split.,
            exclusiveMaximum: 1, exclusiveMinimum: 0, type: number}
          transfer:
            anyOf:
            - additionalProperties: false
              properties:
                column: {description: Column of sites or conditions., type: string}
                train:
                  items:
                    type: [string, integer, number]
                  minItems: 1
                  type: array
                  description: Values of the training set.
                test:
                  items:
                    type: [string, integer, number]
                  minItems: 1
                  type: array
                  description: Values of the test set.
              required: [column, train, test]
              type: object
            - {type: 'null'}
            default: null
            description: 'Cross-decoding: train on one site or condition and test on another. A group
              that occurs in both is only tested; if most do, groups are also held out, as the `design`
              says.'
          searchlight:
            anyOf:
            - {type: boolean}
            - {type: number}
            - additionalProperties: false
              properties:
                estimator: {default: ridge, description: '`ridge`, `lda` (with shrinkage), `gnb` (Gaussian
                    naive Bayes), or the import path of a scikit-learn estimator, such as `sklearn.svm.SVC`.',
                  type: string}
                settings:
                  additionalProperties: true
                  default: {}
                  description: Arguments of an estimator given by path.
                  type: object
                permutations:
                  anyOf:
                  - {minimum: 0, maximum: 100000, type: integer}
                  - {type: 'null'}
                  default: null
                  description: Number of permutations. By default the study's for ridge and naive Bayes,
                    and 0 for other estimators, which are refitted for each permutation.
                radius: {default: 6.0, description: Radius in millimetres; geodesic on a surface., exclusiveMinimum: 0,
                  maximum: 100, type: number}
                jobs:
                  anyOf:
                  - {minimum: 1, maximum: 1000, type: integer}
                  - {type: 'null'}
                  default: null
                  description: Number of jobs that share the spheres. By default one per 500 maps for
                    ridge and naive Bayes, up to the 16 of other estimators.
              type: object
            - {type: 'null'}
            default: null
            description: 'Decode a sphere around every voxel: `true`, a radius, or a mapping of these
              keys.'
          regions:
            anyOf:
            - {type: string}
            - additionalProperties: false
              properties:
                atlas: {description: 'Label image, or `tree` for every parcel at each of the `levels`
                    of a Ward tree of all maps. With `within`, `{subject}` in the path gives each unit
                    its own image.', type: string}
                names:
                  default: null
                  description: TSV or CSV with the atlas's `index` and `name` columns; by default the
                    matching table in the atlas's directory, or the names in the atlas file.
                  type: [string, 'null']
                estimator: {default: ridge, description: '`ridge`, `lda` (with shrinkage), `gnb` (Gaussian
                    naive Bayes), or the import path of a scikit-learn estimator, such as `sklearn.svm.SVC`.',
                  type: string}
                settings:
                  additionalProperties: true
                  default: {}
                  description: Arguments of an estimator given by path.
                  type: object
                permutations:
                  anyOf:
                  - {minimum: 0, maximum: 100000, type: integer}
                  - {type: 'null'}
                  default: null
                  description: Number of permutations. By default the study's for ridge and naive Bayes,
                    and 0 for other estimators, which are refitted for each permutation.
              required: [atlas]
              type: object
            - {type: 'null'}
            default: null
            description: 'Decode each region: an atlas, `tree`, or a mapping of these keys.'
          inference:
            anyOf:
            - {type: string}
            - additionalProperties: false
              properties:
                atlas:
                  default: null
                  description: Label image that names the clusters; by default that of `regions`.
                  type: [string, 'null']
                names:
                  default: null
                  description: TSV or CSV with the atlas's `index` and `name` columns; by default the
                    matching table in the atlas's directory, or the names in the atlas file.
                  type: [string, 'null']
                correction:
                  default: max_statistic
                  description: 'Correction for multiple comparisons: `max_statistic`, `cluster_mass` or
                    `tfce`, which control the family-wise error rate, or `fdr`. Regions form no clusters,
                    so they use `max_statistic` unless this is `fdr`.'
                  enum: [max_statistic, cluster_mass, tfce, fdr]
                  type: string
                alpha: {default: 0.05, description: Significance level after correction., exclusiveMinimum: 0,
                  maximum: 0.5, type: number}
                cluster_threshold: {default: 0.001, description: Uncorrected p-value that forms the clusters
                    of `cluster_mass`., exclusiveMinimum: 0, maximum: 0.5, type: number}
                pattern_permutations:
                  anyOf:
                  - {minimum: 0, maximum: 100000, type: integer}
                  - {type: 'null'}
                  default: null
                  description: Number of permutations that test the pattern maps. By default the study's,
                    reduced for a large matrix to no fewer than 10 / `alpha`.
              type: object
            description: Multiple-comparison correction of searchlights, regions and pattern maps.
          seed: {default: 0, description: 'Random seed of the splits, trees, models, permutations and
              simulations.', maximum: 4294967295, minimum: 0, type: integer}
          permutations: {default: 1000, description: Number of permutations in the test against chance;
              0 disables the test., maximum: 100000, minimum: 0, type: integer}
          permutation_models:
            items: {type: string}
            type: array
            uniqueItems: true
            description: Models to refit in full under each permutation, which is the most powerful test.
              By default this is done where it is fast; other models get a test without refits.
          train_fractions:
            default: []
            description: Training-set sizes of a learning curve, as proportions of all groups.
            items: {exclusiveMaximum: 1, minimum: 1.0e-06, type: number}
            type: array
          curve_models:
            items: {type: string}
            type: array
            uniqueItems: true
            description: Models of the learning curve; by default all except those of a sweep.
          map_models:
            items: {type: string}
            type: array
            uniqueItems: true
            description: Models with weight maps and a saved model; by default all linear ones except
              those of a sweep.
          refit: {default: true, description: Whether to refit the `map_models` on all samples and save
              them., type: boolean}
          disagreement:
            default: []
            description: 'Two models: plot the label probabilities of the Voronoi samples that only the
              first classifies correctly.'
            items: {type: string}
            type: array
          published:
            additionalProperties:
              oneOf:
              - {type: number}
              - patternProperties:
                  ^0\.\d+$: {type: number}
                type: object
            default: {}
            description: Published scores by model, as proportions, to report for comparison. Each is
              a number, or a mapping from training fraction to number.
            type: object
        type: object
    type: object
  trees:
    default: {}
    description: Parcellations that studies share, by name.
    patternProperties:
      ^\w[\w.+-]{0,80}\Z:
        additionalProperties: false
        description: A parcellation that studies share.
        properties:
          mask:
            anyOf:
            - oneOf:
              - {type: string}
              - additionalProperties: false
                properties:
                  url: {description: URL of the mask., type: string}
                  sha256: {description: SHA-256 checksum of the file., pattern: '^[0-9a-f]{64}$', type: string}
                required: [url, sha256]
                type: object
            - {type: 'null'}
            default: mni152
            description: Mask of the voxels to cluster, which also defines the grid. Surface scans need
              none.
          mask_threshold:
            default: null
            description: Threshold for a non-binary `mask` file, such as a probability map. Voxels above
              it are included.
            type: [number, 'null']
          mesh:
            anyOf:
            - oneOf:
              - {type: string}
              - additionalProperties: false
                properties:
                  left:
                    default: null
                    description: Left hemisphere, in GIFTI or FreeSurfer format.
                    type: [string, 'null']
                  right:
                    default: null
                    description: Right hemisphere.
                    type: [string, 'null']
                type: object
            - {type: 'null'}
            default: null
            description: 'For surface and CIFTI maps, the mesh that defines neighbours and distances:
              a name such as `fsaverage5`, or a file for each hemisphere.'
          hcp:
            anyOf:
            - additionalProperties: false
              properties:
                bucket:
                  default: null
                  description: S3 bucket; by default `hcp-openaccess`.
                  type: [string, 'null']
                prefix:
                  default: null
                  description: Key prefix; by default `HCP_1200`.
                  type: [string, 'null']
                pattern:
                  default: null
                  description: Path of a scan under the prefix, with `{subject}` and `{run}`.
                  type: [string, 'null']
                runs:
                  anyOf:
                  - items: {type: string}
                    minItems: 1
                    type: array
                  - {type: 'null'}
                  default: null
                  description: Run names; by default `[rfMRI_REST1_LR]`.
                folder:
                  default: null
                  description: Local directory to read instead of S3.
                  type: [string, 'null']
                endpoint_url:
                  default: null
                  description: URL of another S3 server.
                  type: [string, 'null']
                profile:
                  default: null
                  description: AWS profile with the HCP credentials.
                  type: [string, 'null']
                n_subjects:
                  anyOf:
                  - {minimum: 1, type: integer}
                  - {type: 'null'}
                  default: null
                  description: Number of subjects; by default all.
              type: object
            - {type: 'null'}
            default: null
            description: 'Source: HCP resting state. `{}` streams every subject''s first run from S3.'
          scans:
            anyOf:
            - items: {type: string}
              minItems: 1
              type: array
            - {type: 'null'}
            default: null
            description: 'Source: local resting-state scans, as paths or glob patterns.'
          dataset:
            anyOf:
            - enum: [development_fmri, adhd]
              type: string
            - additionalProperties: false
              properties:
                name:
                  description: Name of the data set.
                  enum: [development_fmri, adhd]
                  type: string
                n_subjects:
                  anyOf:
                  - {minimum: 1, type: integer}
                  - {type: 'null'}
                  default: null
                  description: Number of subjects; by default all.
              required: [name]
              type: object
            - {type: 'null'}
            default: null
            description: 'Source: nilearn''s `development_fmri` or `adhd`.'
          labels:
            anyOf:
            - items: {type: string}
              minItems: 1
              type: array
            - {type: 'null'}
            default: null
            description: 'Source: local label images, one per level, nested or not.'
          step: {default: 30, description: 'Temporal subsampling: use every n-th volume.', minimum: 1,
            type: integer}
          fwhm: {default: 2.0, description: 'FWHM of the Gaussian smoothing, in millimetres.', minimum: 0,
            type: number}
          n_components: {default: 200, description: Number of components that are clustered., minimum: 1,
            type: integer}
        type: object
    type: object
  tables:
    default: {}
    description: Tables of models by studies, written as TSV and LaTeX with a figure, by name.
    patternProperties:
      ^\w[\w.+-]{0,80}\Z:
        additionalProperties: false
        description: A table of scores, with a row for each model and a column for each study.
        properties:
          caption: {default: '', description: Caption of the table., type: string}
          studies:
            default: []
            description: Studies to include; by default all.
            items: {type: string}
            type: array
          models:
            default: []
            description: Models to include; by default all.
            items: {type: string}
            type: array
          reference:
            default: null
            description: Model to test against each of the others.
            type: [string, 'null']
        type: object
    type: object
  cache: {default: resources, description: 'Download directory, which runs may share.', type: string}
  memory_gb:
    anyOf:
    - {exclusiveMinimum: 0, type: number}
    - {type: 'null'}
    default: null
    description: 'Memory limit: a model with a higher estimate is rejected. By default the machine''s
      physical memory.'
required: [studies]
type: object
