// JSDoc types for the API's records and the page's state. Keys in snake_case are the server's, or are stored in the
// browser, so their spelling is fixed. Coordinates are pixels of the upright original image.

/** @typedef {number[]} Coordinates [x, y] for a point, or [left, top, right, bottom] for a box. */
/** @typedef {number[]} Size [width, height] */
/** @typedef {number | null} ClassId Null for a mark without a class. */
/** @typedef {"boxes" | "points" | "counts" | "tags" | "check"} TaskType */
/** @typedef {[x: number, y: number, isInside: boolean]} MaskClick */

/**
 * @typedef {object} Mask
 * @property {number[][]} [rings] Polygons, each as x, y, x, y, ...
 * @property {number[]} [runs] COCO's column-major run-length encoding.
 * @property {MaskClick[]} [clicks] The prompts that refined the mask.
 */

/**
 * @typedef {object} Mark
 * @property {Coordinates} at
 * @property {ClassId} class_id
 * @property {"drawn" | "extreme" | "accepted" | "corrected" | "suggested"} [origin]
 * @property {Mask | null} [mask]
 * @property {boolean} [difficult]
 * @property {boolean} [truncated]
 */

/**
 * An object that the model expects.
 * @typedef {object} Suggestion
 * @property {Coordinates} at A point.
 * @property {ClassId} class_id
 * @property {Coordinates} corners
 * @property {boolean} has_box If false, `corners` is only the object's approximate extent.
 */

/** @typedef {{removed: Suggestion[], similar: Suggestion[]}} SuggestionEdits `similar` were found on request. */

/** @typedef {{class_id: number, count: number | null}} Tag A class that is present, with or without a count. */
/** @typedef {{class_id: ClassId, corners: Coordinates}} Region */
/** @typedef {{marks: Mark[], tags: Tag[], crowds: Region[], rejections?: Region[]}} Evidence */

/**
 * @typedef {object} Detection
 * @property {Coordinates} corners
 * @property {number} class_id
 * @property {number} score
 * @property {number | null} [expected_iou]
 * @property {string | null} dropped The filter's reason for dropping the detection.
 */

/**
 * @typedef {object} PseudoLabel
 * @property {Detection[]} kept One per mark, in the marks' order, followed by the other detections.
 * @property {Detection[]} dropped
 * @property {boolean} satisfied Whether every count in the label is reached.
 */

/**
 * An image with its label, as the server sends it. The optional properties exist only in the page.
 * @typedef {object} Task
 * @property {number} id
 * @property {string} name
 * @property {string} url
 * @property {number} width
 * @property {number} height
 * @property {boolean} is_validation True for the validation and test splits.
 * @property {string} split
 * @property {"untouched" | "unfinished" | "finished"} state
 * @property {string | null} kind
 * @property {number | null} revision
 * @property {Evidence | null} label
 * @property {number[] | null} covered The ids of the classes that the label is exhaustive for.
 * @property {Evidence | null} draft
 * @property {number} draft_seconds
 * @property {number} draft_version
 * @property {PseudoLabel | null} pseudo
 * @property {number | null} pseudo_steps
 * @property {string | null} note
 * @property {string | null} requeue_reason
 * @property {string | null} auditor
 * @property {TaskType | null} ask The task type that the queue assigned.
 * @property {boolean} [isLeased] True from the queue's response until the task is submitted or left.
 * @property {boolean} [wasShown]
 * @property {number} [editedAt] `performance.now()` at the last edit.
 * @property {string | null} [token] The token of the open edit session.
 * @property {Evidence | null} [proposal] Evidence that the canvas starts from instead of the draft or label.
 * @property {string | null} [base_token] See OutboxEntry.
 * @property {Evidence | null} [base_evidence] See OutboxEntry.
 */

/** @typedef {Task & {pseudo: PseudoLabel, pseudo_steps: number}} PseudoLabelledTask */
/** @typedef {{tasks: Task[], total: number}} TaskPage */

/**
 * The latest state of an edit session, which is one browser tab's visit to one image.
 * @typedef {object} OutboxEntry
 * @property {string} token Identifies the edit session. The server stores a submission once per token.
 * @property {number} image The image's id.
 * @property {string} name The image's name.
 * @property {Evidence} evidence
 * @property {number} active_seconds
 * @property {number[]} [covered] Present on a submission, absent on a draft.
 * @property {number | null} base_revision The task's `revision` when the edit began.
 * @property {number} base_draft The task's `draft_version` when the edit began.
 * @property {string | null} [base_token] The submission that the edit began from.
 * @property {Evidence | null} [base_evidence] The undelivered draft that the edit began from.
 * @property {boolean} [resolves_conflict]
 */

/**
 * @typedef {object} DeliveryState
 * @property {number} at A timestamp in milliseconds that orders the entries.
 * @property {number} [sequence] Orders the writes of one token. Absent in entries of release 0.1.0.
 * @property {string} [refused] The server's message, if it rejected the entry.
 * @property {number} [status] The HTTP status of the rejection.
 */

/** @typedef {OutboxEntry & DeliveryState} StoredEntry */

/**
 * @typedef {object} WorkerState
 * @property {string} phase
 * @property {string} message
 * @property {string} warning
 * @property {string} device
 * @property {string} kernel
 * @property {string} clicks The state of the click-to-box model.
 * @property {string} study The progress of the ablation.
 * @property {number} steps
 * @property {number} published When pseudo-labels or scores last changed.
 */

/**
 * @typedef {object} Totals
 * @property {Record<string, number>} images The image count of each filter.
 * @property {number} finished The number of submitted images.
 * @property {number} boxed_for_training
 * @property {number} validation_boxed
 */

/**
 * @typedef {object} Overview
 * @property {{uid: string, is_sample: boolean}} project
 * @property {{id: number, name: string, role: string}} me The id is 0 in a project without accounts.
 * @property {(string | null)[]} classes The name of each class at index id - 1, or null if it is retired.
 * @property {Totals} totals
 * @property {WorkerState} worker
 * @property {boolean} is_paused
 * @property {string} instructions
 * @property {string[]} warnings
 * @property {number} leased_to_others
 * @property {number[]} returned_ids The images that the queue gives this user before any other.
 * @property {boolean} is_click_model_loading
 */

/**
 * @typedef {object} Disagreement
 * @property {number} image_id
 * @property {string} name
 * @property {string | null} author
 * @property {{fault: string, mark: Mark | null, detection: Detection | null}} disagreement
 */

/**
 * @typedef {object} DisagreementPage
 * @property {Disagreement[]} disagreements
 * @property {number} total
 * @property {number} inspected_image_count The list covers only this many of `image_count` images.
 * @property {number} image_count
 */

/** @typedef {{value: number, low: number, high: number}} Interval An estimate with its 95% interval. */
/** @typedef {{seconds: number, ap: Interval, title?: string, className?: string}} CurveSample */
/** @typedef {{measured_seconds: number, estimated_seconds: number}} LabellingTime */
/** @typedef {{hourly_wage: number, currency: string, box_seconds: number}} Costs */

/**
 * @typedef {object} Evaluation
 * @property {number} ap
 * @property {number} ap50
 * @property {number} ap_low
 * @property {number} ap_high
 * @property {number} validation_ap `ap` before its correction by `new_images`.
 * @property {number} new_images The number of newly labelled images that narrow the interval.
 * @property {number} steps
 * @property {number} label_revision
 * @property {string} recipe
 * @property {number} seed
 * @property {string} validation_set
 * @property {number} validation_images
 * @property {boolean} is_current False if the validation set has changed since.
 */

/** @typedef {Evaluation & LabellingTime} AccuracyPoint */
/** @typedef {{id: number, name: string, objects: number, ap: number | null, has_too_few: boolean}} ClassAccuracy */

/**
 * @typedef {object} AblationSummary
 * @property {number} steps
 * @property {number} validation_images
 * @property {CurveSample} everything The run on all labels.
 * @property {CurveSample[]} boxes_alone The runs on subsets of the boxed images.
 * @property {CurveSample[]} projected The extrapolation of `boxes_alone`.
 * @property {{ask: TaskType, seconds: number, ap: Interval}[]} gains
 */

/**
 * @typedef {object} AccuracyReport
 * @property {AccuracyPoint[]} points
 * @property {ClassAccuracy[]} classes
 * @property {(LabellingTime & {kind: string, labels: number})[]} spend The labelling time by label kind.
 * @property {Costs} costs
 * @property {AblationSummary | null} findings
 */

/** @typedef {{title: string, text: string, action?: string, run?: () => unknown}} EmptyState */

export {};
