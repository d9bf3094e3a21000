// The types of the object task routes, and of the Refine view's inputs.

/** @import { Coordinates, EmptyState, Mark } from "../state/types.js" */

/** @typedef {"refine" | "check"} ObjectTaskKind */

/**
 * @typedef {object} ObjectTask
 * @property {number} id
 * @property {ObjectTaskKind} kind
 * @property {number} image_id
 * @property {string} name
 * @property {string} url
 * @property {number} width
 * @property {number} height
 * @property {number} class_id
 * @property {Coordinates | null} point
 * @property {{corners: Coordinates, expected_iou: number, alternatives: Coordinates[]} | null} box Null in a check.
 * @property {Coordinates} region The part of the image to show.
 * @property {Mark[]} neighbours
 */

/**
 * @typedef {object} Verdict
 * @property {"accept" | "alternative" | "edit" | "draw" | "reclass" | "delete" | "skip"} verdict
 * @property {Coordinates} [corners]
 * @property {number} [class_id]
 */

/**
 * @typedef {object} ObjectSummary
 * @property {number} pending_count
 * @property {number} skipped_count
 * @property {number} unboxed_image_count
 * @property {string[]} undo_tokens
 */

/**
 * Supplies the tasks of one use of the Refine view.
 * @typedef {object} TaskSource
 * @property {string} closeText The caption of the button that leaves the view.
 * @property {number} totalCount The expected number of tasks.
 * @property {(count: number, heldIds: number[]) => Promise<ObjectTask[]>} fetchTasks
 * @property {() => Promise<EmptyState | null>} describeEnd Says why no task is left. Null closes the view.
 */

export {};
